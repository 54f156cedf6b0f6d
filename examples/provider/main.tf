terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" } # after `adit install`
  }
}

provider "adit" {
  region = "us-east-1"
  reason = "terraform apply"

  assume_role {
    role_arn = "arn:aws:iam::123456789012:role/deploy"
  }
}

resource "adit_exec" "hello" {
  target = "web-1"
  script = "echo hello world"
}
