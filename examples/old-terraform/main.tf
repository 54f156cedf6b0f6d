resource "terraform_data" "hello" {
  # Returns once the tunnel works. The tunnel ends when Terraform does.
  provisioner "local-exec" {
    command = "adit tunnel ${var.instance_id} -L ${var.local_port}:${var.ssh_port} --wait 10m --detach"
  }

  provisioner "remote-exec" {
    connection {
      host        = "127.0.0.1"
      port        = var.local_port
      user        = "ubuntu"
      private_key = file(var.private_key_file)
    }
    inline = ["echo hello world"]
  }

  # With no sshd: a failure here fails this resource's creation.
  provisioner "local-exec" {
    command = "adit exec ${var.instance_id} --wait 10m -- test ! -e broken"
  }
}
