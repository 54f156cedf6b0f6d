terraform {
  required_providers {
    adit       = { source = "terraform.local/adit/adit" }
    postgresql = { source = "cyrilgdn/postgresql" }
  }
}
