// SPDX-License-Identifier: GPL-2.0

//! Counts of the objects and pinned memory that consumers still hold on a device.
//!
//! `ib_core` expects each client to destroy its objects before its `remove` callback returns, but
//! does not see to it, and RDS frees regions later. The verbs need their provider until then.

use kernel::{
    fmt,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

const POLL_INTERVAL: Delta = Delta::from_millis(10);

/// A count of live resources, which teardown can wait on.
pub(crate) struct Count(Atomic<usize>);

impl Count {
    #[inline]
    pub(crate) fn inc(&self) {
        self.0.add(1, Relaxed);
    }

    /// Decrements the count. The device may be freed as soon as that reaches zero.
    #[inline]
    pub(crate) fn dec(&self) {
        self.0.fetch_sub(1, Release);
    }

    fn get(&self) -> usize {
        self.0.load(Acquire)
    }

    /// Sleeps until the count is zero. Polling spares [`Self::dec`] a lock or a reference.
    pub(crate) fn wait_for_zero(&self) {
        while self.get() != 0 {
            fsleep(POLL_INTERVAL);
        }
    }
}

/// A count of a device's verbs objects, and a list of who has them.
#[pin_data]
pub struct Census {
    pub(crate) objects: Count,
    pub(crate) umems: Count,
    /// The module behind each kernel PD, oldest first.
    #[pin]
    owners: Mutex<KVec<Arc<CString>>>,
}

impl Census {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let census = pin_init!(Self {
            objects: Count(Atomic::new(0)),
            umems: Count(Atomic::new(0)),
            owners <- new_mutex!(KVec::new(), "rdma::Census"),
        });
        Arc::pin_init(census, GFP_KERNEL)
    }

    /// Returns how many verbs objects and user contexts exist.
    pub fn objects(&self) -> usize {
        self.objects.get()
    }

    /// Describes the objects and their owners for a log. This sleeps, so it cannot be `Display`.
    pub fn describe(&self) -> Result<CString> {
        let owners = self.owners.lock();
        CString::try_from_fmt(fmt!("{} objects{}", self.objects(), Owners(&owners)))
    }

    /// Names `module` as the owner of a PD, until the result is dropped.
    pub(crate) fn list_owner(self: &Arc<Self>, module: &CStr) -> Result<Owner> {
        let name = Arc::new(CString::try_from(module)?, GFP_KERNEL)?;
        self.owners.lock().push(name.clone(), GFP_KERNEL)?;
        Ok(Owner {
            census: self.clone(),
            name,
        })
    }
}

/// Prints each module once, newest first, which is the order in which `ib_core` removes clients.
struct Owners<'a>(&'a [Arc<CString>]);

impl fmt::Display for Owners<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rest, mut separator) = (self.0, ", in PDs of ");
        while let [earlier @ .., name] = rest {
            if earlier
                .iter()
                .all(|other| other.to_bytes() != name.to_bytes())
            {
                f.write_fmt(fmt!("{}{}", separator, &***name))?;
                separator = ", ";
            }
            rest = earlier;
        }
        Ok(())
    }
}

/// Keeps a module on the list of PD owners. See [`Census::list_owner`].
pub(crate) struct Owner {
    census: Arc<Census>,
    name: Arc<CString>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        let mut owners = self.census.owners.lock();
        owners.retain(|name| !Arc::ptr_eq(name, &self.name));
    }
}
