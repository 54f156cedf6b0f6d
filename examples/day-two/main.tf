resource "aws_instance" "web" {
  for_each             = var.servers
  ami                  = var.ami
  instance_type        = "t3.micro"
  iam_instance_profile = var.instance_profile
  tags                 = { Name = "web-${each.key}" }
}

resource "adit_exec" "bootstrap" {
  for_each       = var.servers
  target         = aws_instance.web[each.key].id
  user           = "root"
  script         = file("${path.module}/bootstrap.sh")
  destroy_script = "echo left >>app/history"
  on_unreachable = "continue"
  log_file       = "logs/${each.key}.log"
}

# Taking the target from the script puts this after it.
resource "adit_directory" "site" {
  for_each       = var.servers
  target         = adit_exec.bootstrap[each.key].instance_id
  user           = "root"
  source         = "${path.module}/site"
  path           = "app/site"
  on_unreachable = "continue"
}

resource "adit_exec" "reload" {
  for_each = var.servers
  target   = adit_directory.site[each.key].instance_id
  user     = "root"
  script   = "echo reloaded >>app/history"
  triggers = { site = adit_directory.site[each.key].sha256 }
}

# The token goes from the instance to Secrets Manager, and is in no plan or state.
ephemeral "adit_file" "token" {
  target = adit_exec.bootstrap["primary"].instance_id
  user   = "root"
  path   = "app/token"
}

resource "aws_secretsmanager_secret" "token" {
  name                    = "web/token"
  recovery_window_in_days = 0
}

resource "aws_secretsmanager_secret_version" "token" {
  secret_id                = aws_secretsmanager_secret.token.id
  secret_string_wo         = ephemeral.adit_file.token.content
  secret_string_wo_version = 1

  lifecycle {
    replace_triggered_by = [aws_instance.web["primary"].id]
  }
}
