ephemeral "adit_tunnel" "orders" {
  destination = "rds:orders"
}

ephemeral "adit_rds_token" "deploy" {
  destination = "rds:orders"
  username    = "deploy"
}

provider "postgresql" {
  host      = ephemeral.adit_tunnel.orders.local_host
  port      = ephemeral.adit_tunnel.orders.local_port
  username  = "deploy"
  password  = ephemeral.adit_rds_token.deploy.token
  superuser = false
}

resource "postgresql_role" "app" {
  name  = "app"
  login = true
}
