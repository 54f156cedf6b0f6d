//! The data source and the ephemeral resource `adit_file`.

use adit_core::Cause;
use adit_remote::files::{self, RemotePath, Secrecy};
use adit_remote::{Login, Wait};
use adit_tfplugin::{Attr, DataSource, Ephemeral, block};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::Adit;
use super::support::{Call, Checked, Diagnose, account, host, login, parse, required, wait};

const MAX_SIZE: u64 = 8 << 20;

/// The two kinds differ in their description, and in whether the results are sensitive.
macro_rules! file_content {
    ($(#[doc = $doc:literal])* $name:ident, $secrecy:expr $(, $flag:ident)?) => {
        block! {
            $(#[doc = $doc])*
            pub struct $name {
                /// An instance id, a Name tag, or [another target](../cli.md#targets). You can prefix it with `USER@`.
                target: String [required],
                /// The path of the file, which can be up to 8 MiB. A relative path starts in the user's home.
                path: String [required],
                /// Read as this user, through `sudo -n`. Default: the session's own user.
                user: String [optional],
                /// How long to wait for the instance to boot and the file to appear. Default `"10m"`. An instance that is stopped or gone is not waited for.
                wait: String [optional],
                /// The content, or null if it is not UTF-8.
                content: String [computed $(, $flag)?],
                /// The content, encoded in base64.
                content_base64: String [computed $(, $flag)?],
            }
        }

        impl $name {
            fn check(&self) -> Checked {
                login(&self.target, &self.user)?;
                parse(&self.path, "path", |path| RemotePath::new(path))?;
                wait(&self.wait).map(drop)
            }

            async fn fetch(&mut self, call: &Call) -> Checked {
                let bytes = read(call, [&self.target, &self.user, &self.path, &self.wait], $secrecy).await?;
                self.content_base64 = Attr::Known(STANDARD.encode(&bytes));
                self.content = String::from_utf8(bytes).ok().into();
                Ok(())
            }
        }
    };
}

file_content! {
    /// Reads a file from an instance. The content is kept in state and passes through the session's
    /// output, which AWS may log: for secrets use the ephemeral resource.
    Content, Secrecy::Plain
}

file_content! {
    /// Reads a secret file, such as a kubeconfig, from an instance. The instance encrypts it with a key
    /// made for that read, so a session's log holds only ciphertext. The instance needs `openssl`.
    SecretContent, Secrecy::Secret, sensitive
}

async fn read(
    call: &Call,
    [target, user, path, wait_argument]: [&Attr<String>; 4],
    secrecy: Secrecy,
) -> Checked<Vec<u8>> {
    let path = required(parse(path, "path", |path| RemotePath::new(path))?, "path")?;
    let login = required(login(target, user)?, "target")?;
    check_not_off(call, &login, wait_argument.is_set()).await?;
    let host = host(call, Some(login), wait(wait_argument)?).await?;
    files::read(&host, &path, MAX_SIZE, secrecy)
        .await
        .diagnose()
}

/// Fails for an instance that is stopped or gone. A file is read in every plan, and each would wait for it in vain.
async fn check_not_off(call: &Call, login: &Login, has_own_wait: bool) -> Checked {
    let account = account(call).await?;
    let connected = account.await_connected(&login.target, Wait::none());
    if connected
        .await
        .is_err_and(|error| error.cause() == Some(Cause::NotConnected))
    {
        let check = account.check_not_off(&login.target, has_own_wait).await;
        let hint = "Start the instance, or leave this block out of the run with -target.";
        check
            .map_err(|error| error.context("cannot read the file").hint(hint))
            .at("target")?;
    }
    Ok(())
}

impl DataSource<Adit> for Content {
    const NAME: &str = "adit_file";

    fn validate(&self) -> Checked {
        self.check()
    }

    async fn read(&mut self, call: &Call) -> Checked {
        self.fetch(call).await
    }
}

impl Ephemeral<Adit> for SecretContent {
    const NAME: &str = "adit_file";
    type Open = ();

    fn validate(&self) -> Checked {
        self.check()
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<()>> {
        if call.provider.is_configured() {
            self.fetch(call).await.map(Some)
        } else {
            Ok(None)
        }
    }
}
