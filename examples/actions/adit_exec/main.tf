action "adit_exec" "migrate" {
  config {
    target         = var.instance_id
    environment    = { RELEASE = var.release }
    environment_wo = { TOKEN = var.token }
    script         = file("${path.module}/migrate.sh")
  }
}

# What depends on this resource waits for the action, and a failed action is tried again.
resource "terraform_data" "migrated" {
  input = var.release

  lifecycle {
    action_trigger {
      events  = [before_create, before_update]
      actions = [action.adit_exec.migrate]
    }
  }
}
