resource "adit_file" "settings" {
  target       = "web-1"
  path         = "app/settings.json"
  content      = jsonencode({ workers = 4 })
  mode         = "0640"
  detect_drift = true
}

resource "adit_file" "key" {
  target      = "web-1"
  path        = "app/api.key"
  content_env = "API_KEY"
  triggers    = { version = 1 }
}
