resource "adit_lambda_invocation" "set_password" {
  function_name = "set-password"

  payload = jsonencode({
    database = "db-1"
    secret   = jsonencode({ username = "postgres", password = "@PASSWORD@" })
  })

  secret_env = { "@PASSWORD@" = "DB_PASSWORD" }
  triggers   = { version = 1 }
  ledger     = "/adit/ledger"
}
