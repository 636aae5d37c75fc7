//! Ownership of libibverbs objects.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};

/// An object that libibverbs created, destroyed on drop.
pub struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Handle<T> {
    /// Takes the result of a libibverbs constructor, which on failure is null and sets errno.
    ///
    /// # Safety
    /// `object` is null, or valid until `destroy` is called on it, which nothing else does.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        action: &str,
    ) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error);
        Ok(Self { object: object.with_context(|| format!("cannot {action}"))?, destroy })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn get(&self) -> &T {
        // SAFETY: valid by the contract of `new`, and a handle never leaves its thread.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Most verbs return an errno.
pub fn check(errno: c_int, action: &str) -> Result<()> {
    ensure!(errno == 0, "cannot {action}: {}", io::Error::from_raw_os_error(errno));
    Ok(())
}
