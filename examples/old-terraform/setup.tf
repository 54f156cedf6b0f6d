variable "instance_id" {}
variable "ssh_port" {}
variable "local_port" {}
variable "private_key_file" {}
