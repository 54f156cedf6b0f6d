ephemeral "adit_file" "join_token" {
  target = var.instance_id
  path   = "cluster/token"
}

resource "adit_file" "join_token" {
  target     = "web-2"
  path       = "cluster/token"
  content_wo = ephemeral.adit_file.join_token.content
}
