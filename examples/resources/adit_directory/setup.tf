terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}

variable "instance_id" {
  type = string
}

variable "site_path" {
  type    = string
  default = "www/site"
}
