// SPDX-License-Identifier: GPL-2.0

//! What consumers still hold of a device.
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

/// How many there are of something.
pub(crate) struct Count(Atomic<usize>);

impl Count {
    #[inline]
    pub(crate) fn add(&self) {
        self.0.add(1, Relaxed);
    }

    /// Whatever waits for the count may be freed as soon as this is called.
    #[inline]
    pub(crate) fn remove(&self) {
        self.0.fetch_sub(1, Release);
    }

    fn get(&self) -> usize {
        self.0.load(Acquire)
    }

    /// Sleeps until there are none. It polls, which spares each removal a lock or a reference.
    pub(crate) fn wait_for_none(&self) {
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

    /// Returns a phrase for a log. It sleeps, which a value that `printk` formats must not.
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

/// Prints the latest first, as `ib_core` removes its clients in that order.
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

/// An entry from [`Census::list_owner`].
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
