resource "adit_password" "master" {
  secret_id    = "db-1/master"
  rds_instance = "db-1"
  generate     = true
  triggers     = { version = var.password_version }
  verify_via   = "tag:Role=web"
  ca_bundle    = var.ca_bundle
}

ephemeral "adit_password" "master" {
  secret_id = adit_password.master.secret_id
}

ephemeral "adit_tunnel" "database" {
  target      = "tag:Role=web"
  remote_host = var.database_host
  remote_port = var.database_port
}

provider "postgresql" {
  host     = ephemeral.adit_tunnel.database.local_host
  port     = ephemeral.adit_tunnel.database.local_port
  username = ephemeral.adit_password.master.username
  password = ephemeral.adit_password.master.password
}

resource "postgresql_role" "app" {
  name  = "app"
  login = true
}
