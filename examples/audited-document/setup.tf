terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
    aws  = { source = "hashicorp/aws" }
  }
}

variable "log_bucket" { default = "" }
variable "log_group" { default = "" }
variable "kms_key_id" { default = "" }
