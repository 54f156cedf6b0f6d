terraform {
  required_providers {
    adit       = { source = "terraform.local/adit/adit" }
    postgresql = { source = "cyrilgdn/postgresql" }
  }
}

variable "database_host" {}
variable "database_port" {}
