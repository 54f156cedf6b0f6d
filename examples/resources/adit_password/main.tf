resource "adit_password" "master" {
  secret_id    = "db-1/master"
  rds_instance = "db-1"
  generate     = true
  rotate_after = "30d"
}

output "evidence" {
  value = adit_password.master.evidence
}
