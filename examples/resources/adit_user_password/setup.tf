terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}

variable "ca_bundle" {}
