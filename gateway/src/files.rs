//! Writes small files so that a crash or a full disk leaves the old contents or the new, never a part.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown, lchown};
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes a file that only its owner can read. Fails if it exists.
pub fn create_secret(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    draft(path, contents)?.persist_noclobber(path)?;
    sync_folder(path)
}

/// Replaces what `path` names, through a symbolic link too, and keeps its mode and owner.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let old = fs::metadata(&path)?;
    if old.permissions().readonly() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
    }
    let new = draft(&path, contents)?;
    new.as_file().set_permissions(old.permissions())?;
    // Only root may give a file away, and anybody else's new file is still readable by its writer.
    let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    new.persist(&path)?;
    sync_folder(&path)
}

/// For a file that root makes in the folder of a service with a user of its own.
pub fn give_to_folder_owner(path: &Path) -> io::Result<()> {
    let folder = fs::metadata(folder_of(path))?;
    // Only root may give a file away.
    let _ = lchown(path, Some(folder.uid()), Some(folder.gid()));
    Ok(())
}

/// Makes or replaces a file of the gateway's own, and its folder.
pub fn write_state(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    if !folder_of(path).is_dir() {
        fs::create_dir_all(folder_of(path))?;
        sync_folder(folder_of(path))?;
    }
    draft(path, contents)?.persist(path)?;
    sync_folder(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn draft(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    file.write_all(contents.as_ref())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}
