# terraform apply -invoke=action.adit_lambda_invocation.set_password
action "adit_lambda_invocation" "set_password" {
  config {
    function_name = "set-password"
    payload       = jsonencode({ database = "db-1", password = "@PASSWORD@" })
    secret_env    = { "@PASSWORD@" = "DB_PASSWORD" }
  }
}
