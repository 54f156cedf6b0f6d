//! Where Terraform and OpenTofu keep one user's own files.

use std::path::PathBuf;

use crate::places::variable;

/// The user's home, or on Windows `%APPDATA%`, where the names have no dot in front.
#[derive(Default)]
pub struct UserFolder {
    path: PathBuf,
    is_windows: bool,
}

impl UserFolder {
    /// Finds it, if the environment names one.
    pub fn find() -> Option<Self> {
        let is_windows = cfg!(windows);
        let path = if is_windows {
            variable("APPDATA")
        } else {
            std::env::home_dir()
        };
        Some(Self {
            path: path?,
            is_windows,
        })
    }

    /// Returns the folder in which both look for providers that were installed by hand.
    pub fn plugins(&self) -> PathBuf {
        let name = if self.is_windows {
            "terraform.d"
        } else {
            ".terraform.d"
        };
        self.path.join(name).join("plugins")
    }

    /// Returns the files that may hold the CLI configuration.
    pub fn configuration_files(&self) -> Vec<PathBuf> {
        variable("TF_CLI_CONFIG_FILE").map_or_else(|| self.own_files().into(), |file| vec![file])
    }

    fn own_files(&self) -> [PathBuf; 2] {
        let names = if self.is_windows {
            ["terraform.rc", "tofu.rc"]
        } else {
            [".terraformrc", ".tofurc"]
        };
        names.map(|name| self.path.join(name))
    }

    /// Returns all folders that are searched where the configuration has no `provider_installation`.
    pub(crate) fn implied_mirrors(&self) -> Vec<PathBuf> {
        if self.is_windows {
            return vec![
                self.plugins(),
                self.path.join("HashiCorp/Terraform/plugins"),
            ];
        }
        let data = variable("XDG_DATA_HOME").unwrap_or(self.path.join(".local/share"));
        vec![
            self.plugins(),
            data.join("opentofu/plugins"),
            data.join("terraform/plugins"),
            "/usr/local/share/terraform/plugins".into(),
            "/usr/share/terraform/plugins".into(),
            self.path
                .join("Library/Application Support/io.terraform/plugins"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn each_system_has_its_own_names() {
        for (is_windows, plugins, files) in [
            (
                true,
                "u/terraform.d/plugins",
                ["u/terraform.rc", "u/tofu.rc"],
            ),
            (
                false,
                "u/.terraform.d/plugins",
                ["u/.terraformrc", "u/.tofurc"],
            ),
        ] {
            let folder = UserFolder {
                path: "u".into(),
                is_windows,
            };
            assert_eq!(folder.plugins(), Path::new(plugins));
            assert_eq!(folder.implied_mirrors()[0], Path::new(plugins));
            assert_eq!(folder.own_files(), files.map(PathBuf::from));
        }
    }
}
