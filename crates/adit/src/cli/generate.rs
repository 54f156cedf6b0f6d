use std::path::PathBuf;

use adit_core::{Error, Result};
use clap::CommandFactory;

use super::Cli;
use super::exit::Exit;
use crate::console::Console;

/// Print shell completions, or write man pages
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// Print completions for this shell
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,

    /// Write man pages into this folder
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<Exit> {
        if let Some(shell) = self.completions {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "adit", &mut script);
            console.data(String::from_utf8_lossy(&script))?;
        }
        if let Some(folder) = self.man {
            let written = fs_err::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.map_err(|error| Error::caused("cannot write the man pages", &error))?;
        }
        Ok(Exit::Success)
    }
}
