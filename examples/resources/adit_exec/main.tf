resource "adit_exec" "register" {
  target      = var.instance_id
  user        = "ubuntu"
  environment = { CLUSTER = "blue" }
  forward_env = ["JOIN_TOKEN"] # from Terraform's own environment, and never in state

  script = <<-SCRIPT
    set -e
    printf %s "$JOIN_TOKEN" > "$CLUSTER.token"
  SCRIPT

  destroy_script = "rm -f \"$CLUSTER.token\""
}
