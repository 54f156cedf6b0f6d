data "adit_tunnel" "database" {
  target      = "tag:Role=web"
  remote_host = var.database_host
  remote_port = var.database_port
}

# The password comes from PGPASSWORD.
provider "postgresql" {
  host     = data.adit_tunnel.database.local_host
  port     = data.adit_tunnel.database.local_port
  username = "postgres"
}

resource "postgresql_role" "app" {
  name = "app"
}
