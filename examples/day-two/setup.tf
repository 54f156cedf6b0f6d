terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
    aws  = { source = "hashicorp/aws" }
  }
}

variable "servers" {
  description = "The servers' names. The one named primary makes the token."
  type        = set(string)
  default     = ["primary", "replica"]
}

variable "ami" {
  description = "An image that has the SSM agent."
  type        = string
}

variable "instance_profile" {
  description = "One whose role has AmazonSSMManagedInstanceCore."
  type        = string
  default     = null
}
