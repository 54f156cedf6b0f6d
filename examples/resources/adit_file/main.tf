resource "adit_file" "settings" {
  target       = var.instance_id
  path         = "app/settings.json"
  content      = jsonencode({ workers = 4 })
  mode         = "0640"
  detect_drift = true
}

resource "adit_file" "key" {
  target      = var.instance_id
  path        = "app/api.key"
  content_env = "API_KEY"
  triggers    = { version = 1 }
}
