resource "adit_user_password" "app" {
  secret_id       = "db-1/app"
  admin_secret_id = "db-1/master"
  strategy        = "alternating-users"
  via             = "tag:Role=web"
  ca_bundle       = var.ca_bundle
  generate        = true
  rotate_after    = "30d"
}

output "username" {
  value = adit_user_password.app.username
}
