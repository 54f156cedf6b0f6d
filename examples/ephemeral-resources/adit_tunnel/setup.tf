terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}

variable "instance_id" {}
variable "ssh_port" {}
variable "private_key_file" {}
