ephemeral "adit_tunnel" "ssh" {
  target      = var.instance_id
  remote_port = var.ssh_port
}

resource "terraform_data" "hello" {
  connection {
    host        = ephemeral.adit_tunnel.ssh.local_host
    port        = ephemeral.adit_tunnel.ssh.local_port
    user        = "ubuntu"
    private_key = file(var.private_key_file)
  }

  provisioner "remote-exec" {
    inline = ["echo hello world"]
  }
}
