terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}

variable "instance_id" {
  description = "In a module of your own, write aws_instance.web.id."
  default     = "i-00000000000000001"
}

variable "release" {
  default = "1.0"
}

variable "token" {
  type      = string
  ephemeral = true
}
