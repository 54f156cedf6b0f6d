resource "adit_directory" "site" {
  target       = var.instance_id
  source       = "${path.module}/site"
  path         = var.site_path
  exclude      = ["*.log", "/uploads/"]
  delete       = true
  detect_drift = true
}

# This runs after the copy, and again whenever the site changes.
resource "adit_exec" "reload" {
  target   = adit_directory.site.instance_id
  script   = "echo reloaded >>reloads"
  triggers = { site = adit_directory.site.sha256 }
}
