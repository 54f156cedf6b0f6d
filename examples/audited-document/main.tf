resource "aws_ssm_document" "adit" {
  name          = "adit-audited"
  document_type = "Session"

  content = jsonencode({
    schemaVersion = "1.0"
    description   = "Runs adit's commands with the account's logging and Run As."
    sessionType   = "InteractiveCommands"
    parameters    = { command = { type = "String" } }
    properties    = { linux = { commands = "{{ command }}", runAsElevated = false } }

    # Copy these from `aws ssm get-document --name SSM-SessionManagerRunShell`.
    inputs = {
      s3BucketName                = var.log_bucket
      s3EncryptionEnabled         = true
      cloudWatchLogGroupName      = var.log_group
      cloudWatchEncryptionEnabled = true
      kmsKeyId                    = var.kms_key_id
      runAsEnabled                = true
      runAsDefaultUser            = "ec2-user"
    }
  })
}

provider "adit" {
  command_document = aws_ssm_document.adit.name
}

resource "adit_exec" "hello" {
  target = "web-1"
  script = "echo hello from $HOME"
}
