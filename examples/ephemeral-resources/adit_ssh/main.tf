ephemeral "adit_ssh" "this" {}

# On an aws_instance itself, write self.id for the instance.
resource "terraform_data" "web" {
  connection {
    host     = ephemeral.adit_ssh.this.host
    port     = ephemeral.adit_ssh.this.port
    host_key = ephemeral.adit_ssh.this.host_key
    password = ephemeral.adit_ssh.this.password
    user     = "ubuntu@${var.instance_id}"
  }

  provisioner "file" {
    content     = "hello world\n"
    destination = "app/greeting.txt"
  }

  provisioner "remote-exec" {
    inline = ["cat app/greeting.txt"]
  }
}
