// SPDX-License-Identifier: GPL-2.0

//! Short text files in debugfs that a module may remove, and then be unloaded, while they are open.
//!
//! The files of [`kernel::debugfs`] have a `release` operation and no owner, so closing one after
//! its module has gone calls into freed memory. These have no state for an open file, and debugfs
//! never calls their operations once they are removed. Each belongs to a [`Function`], so a file
//! that is leaked keeps its module loaded.
//!
//! As is usual with debugfs, a file that cannot be created is silently absent.
//!
//! C header: [`include/linux/debugfs.h`](srctree/include/linux/debugfs.h)

pub mod lazy;

use crate::pci::Function;
use core::{
    fmt::Write as _,
    ptr, //
};
use kernel::{
    bindings,
    fmt,
    prelude::*,
    str::Formatter,
    sync::Arc,
    uaccess::UserSlice, //
};

/// The longest text that a file shows or takes.
const MAX_TEXT: usize = 512;

/// Writes the text of a file.
pub type Show<T> = fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result;

/// Takes the text of one write to a file.
pub type Store<T> = fn(&T, &str) -> Result;

/// A file or directory. Dropping it waits for reads and writes in progress.
///
/// # Invariants
///
/// `dentry` came from debugfs, and may be an error pointer or null. It has not been removed.
struct Entry {
    dentry: *mut bindings::dentry,
    /// Removing a directory removes what is in it, so it has to stay.
    _parent: Option<Dir>,
}

// SAFETY: A dentry may be removed from any thread.
unsafe impl Send for Entry {}

// SAFETY: A shared entry is only used as a parent, which debugfs locks.
unsafe impl Sync for Entry {}

#[cfg(CONFIG_DEBUG_FS)]
impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant it has not been removed. Errors and null are ignored.
        unsafe { bindings::debugfs_remove(self.dentry) }
    }
}

/// A directory of directories. It is removed once it and all that is in it have been dropped.
#[derive(Clone)]
pub struct Dir(Arc<Entry>);

impl Dir {
    /// Creates a directory at the top of debugfs.
    pub fn new(name: &CStr) -> Result<Self> {
        Self::create(None, name)
    }

    #[cfg_attr(not(CONFIG_DEBUG_FS), expect(unused_variables))]
    fn create(parent: Option<&Self>, name: &CStr) -> Result<Self> {
        #[cfg(not(CONFIG_DEBUG_FS))]
        let dentry = ptr::null_mut();
        #[cfg(CONFIG_DEBUG_FS)]
        let dentry = {
            let parent = parent.map_or(ptr::null_mut(), |parent| parent.0.dentry);
            // SAFETY: The name is a C string, and the parent is null or came from debugfs.
            unsafe { bindings::debugfs_create_dir(name.as_char_ptr(), parent) }
        };
        // INVARIANT: It has just been created.
        let entry = Entry {
            dentry,
            _parent: parent.cloned(),
        };
        Ok(Self(Arc::new(entry, GFP_KERNEL)?))
    }

    /// Creates a directory in this one, whose files keep `function` bound.
    pub fn of_function(&self, function: &Function, name: &CStr) -> Result<DeviceDir> {
        Ok(DeviceDir {
            dir: Self::create(Some(self), name)?,
            function: function.clone(),
        })
    }
}

/// A directory that can hold files. It is removed once it and all that is in it have been dropped.
#[derive(Clone)]
pub struct DeviceDir {
    dir: Dir,
    function: Function,
}

impl DeviceDir {
    /// Creates a directory in this one.
    pub fn subdir(&self, name: &CStr) -> Result<Self> {
        self.dir.of_function(&self.function, name)
    }

    /// Gives the directory another name, unless that is taken.
    #[cfg_attr(not(CONFIG_DEBUG_FS), expect(unused_variables))]
    pub fn rename(&self, name: &CStr) {
        // SAFETY: The dentry came from debugfs, which ignores errors and null. The format matches
        // its argument.
        #[cfg(CONFIG_DEBUG_FS)]
        unsafe {
            bindings::debugfs_change_name(
                self.dir.0.dentry,
                c"%s".as_char_ptr(),
                name.as_char_ptr(),
            )
        };
    }

    /// Creates a file about `data`, for root alone. It can be written if there is a `store`.
    #[cfg_attr(not(CONFIG_DEBUG_FS), expect(unused_variables))]
    pub fn file<T: Send + Sync + 'static>(
        &self,
        name: &CStr,
        data: T,
        show: Show<T>,
        store: Option<Store<T>>,
    ) -> Result<File> {
        let contents: KBox<dyn Contents> = KBox::new(Callbacks { data, show, store }, GFP_KERNEL)?;
        let contents = KBox::new(contents, GFP_KERNEL)?;

        #[cfg(not(CONFIG_DEBUG_FS))]
        let dentry = ptr::null_mut();
        // SAFETY: The name is a C string and the parent came from debugfs. The data is what the
        // operations expect. Until the file has been removed, `File` keeps that in place and the
        // function bound, and so this code loaded.
        #[cfg(CONFIG_DEBUG_FS)]
        let dentry = unsafe {
            bindings::debugfs_create_file_short(
                name.as_char_ptr(),
                if store.is_some() { 0o600 } else { 0o400 },
                self.dir.0.dentry,
                ptr::from_ref::<KBox<dyn Contents>>(&contents)
                    .cast_mut()
                    .cast(),
                ptr::null(),
                &OPERATIONS,
            )
        };
        Ok(File {
            // INVARIANT: It has just been created.
            _entry: Entry {
                dentry,
                _parent: Some(self.dir.clone()),
            },
            _contents: contents,
            _function: self.function.clone(),
        })
    }
}

/// A file. Dropping it waits for reads and writes in progress, and makes later ones fail.
pub struct File {
    // First, so that nothing uses the contents by the time that they go.
    _entry: Entry,
    _contents: KBox<KBox<dyn Contents>>,
    _function: Function,
}

trait Contents: fmt::Display + Send + Sync {
    fn store(&self, text: &str) -> Result;
}

struct Callbacks<T> {
    data: T,
    show: Show<T>,
    store: Option<Store<T>>,
}

impl<T> fmt::Display for Callbacks<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(&self.data, f)
    }
}

impl<T: Send + Sync> Contents for Callbacks<T> {
    fn store(&self, text: &str) -> Result {
        self.store.ok_or(EACCES)?(&self.data, text)
    }
}

#[cfg_attr(not(CONFIG_DEBUG_FS), expect(dead_code))]
static OPERATIONS: bindings::debugfs_short_fops = bindings::debugfs_short_fops {
    read: Some(read),
    write: Some(write),
    llseek: Some(bindings::default_llseek),
};

/// Runs `operation` on the contents of `file`, and converts its byte count or error for C.
///
/// # Safety
///
/// debugfs must be calling one of [`OPERATIONS`] on `file`.
unsafe fn with_contents(
    file: *mut bindings::file,
    operation: impl FnOnce(&dyn Contents) -> Result<usize>,
) -> isize {
    // SAFETY: Opening stored the pointer that `Dir::file` gave, and removal waits for this call.
    let contents = unsafe { &*(*file).private_data.cast::<KBox<dyn Contents>>() };
    // CAST: A count is at most `MAX_TEXT`, and an errno is small.
    operation(&**contents).map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

/// # Safety
///
/// Only debugfs may call this, as the `read` of [`OPERATIONS`].
unsafe extern "C" fn read(
    file: *mut bindings::file,
    buffer: *mut c_char,
    count: usize,
    position: *mut bindings::loff_t,
) -> isize {
    // SAFETY: The caller passes a valid position, which is this call's alone.
    let position = unsafe { &mut *position };
    let mut writer = UserSlice::new(UserPtr::from_ptr(buffer.cast()), count).writer();
    let show = |contents: &dyn Contents| {
        let mut text = [0; MAX_TEXT];
        let mut formatter = Formatter::new(&mut text);
        formatter.write_fmt(fmt!("{}", Text(contents)))?;
        let length = formatter.bytes_written();
        writer.write_slice_file(text.get(..length).ok_or(EINVAL)?, position)
    };
    // SAFETY: By this function's requirement.
    unsafe { with_contents(file, show) }
}

struct Text<'a>(&'a dyn Contents);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// # Safety
///
/// Only debugfs may call this, as the `write` of [`OPERATIONS`].
unsafe extern "C" fn write(
    file: *mut bindings::file,
    buffer: *const c_char,
    count: usize,
    _position: *mut bindings::loff_t,
) -> isize {
    let mut reader = UserSlice::new(UserPtr::from_ptr(buffer.cast_mut().cast()), count).reader();
    let store = |contents: &dyn Contents| {
        let mut text = [0; MAX_TEXT];
        let text = text.get_mut(..count).ok_or(EINVAL)?;
        reader.read_slice(text)?;
        contents.store(core::str::from_utf8(text).map_err(|_| EINVAL)?)?;
        Ok(count)
    };
    // SAFETY: By this function's requirement.
    unsafe { with_contents(file, store) }
}
