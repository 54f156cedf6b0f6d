data "adit_file" "version" {
  target = var.instance_id
  path   = "app/VERSION"
  wait   = "10m" # for cloud-init to write it
}

output "version" {
  value = trimspace(data.adit_file.version.content)
}
