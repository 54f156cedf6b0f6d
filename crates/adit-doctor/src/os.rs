//! The calls that differ between systems.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::unix::fs::{FileExt, PermissionsExt};
    use std::path::Path;

    use rustix::fs::{Access, access};

    /// Fills a buffer from an offset.
    pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        file.read_exact_at(buffer, offset)
    }

    /// Returns a file's permission bits.
    pub fn mode(path: &Path) -> Option<u32> {
        Some(path.metadata().ok()?.permissions().mode() & 0o777)
    }

    /// Lets whoever may read a file run it.
    pub fn make_executable(path: &Path) -> io::Result<()> {
        let mode = fs_err::metadata(path)?.permissions().mode();
        fs_err::set_permissions(path, PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))
    }

    /// Returns whether the kernel lets this user run the file.
    pub fn may_execute(path: &Path) -> bool {
        access(path, Access::EXEC_OK).is_ok()
    }

    /// Returns whether this user can make files in a directory.
    pub fn may_write_in(folder: &Path) -> bool {
        folder.is_dir() && access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok()
    }
}

/// Files have no modes here, so none is ever at fault.
#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::path::Path;

    pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            match file.seek_read(&mut buffer[filled..], offset + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(())
    }

    pub fn mode(_: &Path) -> Option<u32> {
        None
    }

    pub fn make_executable(_: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn may_execute(path: &Path) -> bool {
        path.is_file()
    }

    pub fn may_write_in(folder: &Path) -> bool {
        folder.is_dir()
    }
}
