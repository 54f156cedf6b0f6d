//! What kind of file something is, from its first bytes.

use std::fmt;

/// How much of a file is read to tell its format. It is enough to reach a PE header.
pub(crate) const HEAD_LENGTH: usize = 4096;

/// An operating system and an architecture, as Terraform names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Platform {
    pub os: &'static str,
    pub arch: &'static str,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.os, self.arch)
    }
}

impl Platform {
    /// Returns the platform that adit was built for.
    pub fn host() -> Self {
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            other => other,
        };
        Self {
            os: if cfg!(target_os = "macos") {
                "darwin"
            } else {
                std::env::consts::OS
            },
            arch,
        }
    }

    /// Returns whether this platform runs the program without an emulator. A Mac is taken to have
    /// Rosetta.
    pub fn runs(self, program: Self) -> bool {
        self.os == program.os
            && (self.arch == program.arch
                || matches!(
                    (self.os, self.arch, program.arch),
                    (_, "amd64", "386") | (_, _, "universal") | ("darwin", "arm64", "amd64")
                ))
    }
}

/// The kind of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Elf(Platform),
    /// Mach-O or PE.
    Native(Platform),
    /// A script, with what follows the `#!` on its first line.
    Script(Vec<u8>),
    /// No program, with words for what it is instead.
    Other(&'static str),
}

impl Format {
    /// Recognises a file by its first bytes.
    pub fn of(head: &[u8]) -> Self {
        let text = head.trim_ascii_start();
        match head {
            [] => Self::Other("empty"),
            [0x7f, b'E', b'L', b'F', ..] => Self::Elf(elf_platform(head)),
            [0xce | 0xcf, 0xfa, 0xed, 0xfe, cpu, ..] => Self::Native(Platform {
                os: "darwin",
                arch: if *cpu == 12 { "arm64" } else { "amd64" },
            }),
            // A Java class has its version where this has a small count.
            [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 1..10, ..] => Self::Native(Platform {
                os: "darwin",
                arch: "universal",
            }),
            [b'M', b'Z', ..] => pe_platform(head).map_or(Self::Other("a DOS file"), Self::Native),
            [b'#', b'!', rest @ ..] => Self::Script(
                rest.split(|&byte| byte == b'\n')
                    .next()
                    .unwrap_or_default()
                    .to_vec(),
            ),
            [0xef, 0xbb, 0xbf, b'#', b'!', ..] | [0xff, 0xfe, b'#', 0, ..] => {
                Self::Other("a script with a byte-order mark before its #!")
            }
            [b'P', b'K', 3, 4, ..] => Self::Other("a zip archive"),
            [0x1f, 0x8b, ..] => Self::Other("a gzip archive"),
            _ if text.starts_with(b"version https://git-lfs") => Self::Other("a Git LFS pointer"),
            _ if text.starts_with(b"<") => Self::Other("an HTML or XML page"),
            _ if head.contains(&0) => Self::Other("data of no executable format"),
            _ => Self::Other("text without a #! line"),
        }
    }

    /// Returns the platform of a compiled program.
    pub fn platform(&self) -> Option<Platform> {
        match self {
            Self::Elf(platform) | Self::Native(platform) => Some(*platform),
            Self::Script(_) | Self::Other(_) => None,
        }
    }
}

fn elf_platform(head: &[u8]) -> Platform {
    let machine = match head.get(18..20) {
        Some(&[high, low]) if head[5] == 2 => u16::from_be_bytes([high, low]),
        Some(&[low, high]) => u16::from_le_bytes([low, high]),
        // Cut short, which reading it in full will say.
        _ => {
            return Platform {
                os: "linux",
                ..Platform::host()
            };
        }
    };
    let names = [
        (3, "386"),
        (21, "ppc64le"),
        (22, "s390x"),
        (40, "arm"),
        (62, "amd64"),
        (183, "arm64"),
        (243, "riscv64"),
    ];
    let arch = names
        .into_iter()
        .find(|(number, _)| *number == machine)
        .map_or("unknown", |(_, name)| name);
    let os = [(6, "solaris"), (9, "freebsd"), (12, "openbsd")]
        .into_iter()
        .find(|(abi, _)| *abi == head[7])
        .map_or("linux", |(_, name)| name);
    Platform { os, arch }
}

fn pe_platform(head: &[u8]) -> Option<Platform> {
    let start = u32::from_le_bytes(*head.get(0x3c..)?.first_chunk()?);
    let arch = match head
        .get(usize::try_from(start).ok()?..)?
        .strip_prefix(b"PE\0\0")?
    {
        [0x64, 0x86, ..] => "amd64",
        [0x64, 0xaa, ..] => "arm64",
        _ => "386",
    };
    Some(Platform {
        os: "windows",
        arch,
    })
}
