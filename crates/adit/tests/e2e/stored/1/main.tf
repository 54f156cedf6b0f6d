terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}

resource "adit_exec" "it" {
  target         = "web-1"
  user           = "ubuntu"
  environment    = { WHO = "world" }
  script         = "echo hello $WHO"
  destroy_script = "touch destroyed"
  triggers       = { version = 1 }
}

resource "adit_file" "it" {
  target  = "web-1"
  path    = "greeting"
  content = "hello"
  mode    = "0640"
}

resource "adit_lambda_invocation" "it" {
  function_name = "echo"
  payload       = jsonencode({ hello = "world" })
  ledger        = "/adit/ledger"
}

resource "adit_password" "it" {
  secret_id    = "db-1/master"
  rds_instance = "db-1"
  generate     = true
}
