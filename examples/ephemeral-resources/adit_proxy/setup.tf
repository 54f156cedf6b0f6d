terraform {
  required_providers {
    adit       = { source = "terraform.local/adit/adit" }
    helm       = { source = "hashicorp/helm" }
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

variable "cluster_endpoint" {}
variable "cluster_authority" {}
variable "chart" {}

variable "cluster_token" {
  ephemeral = true
}
