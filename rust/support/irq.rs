// SPDX-License-Identifier: GPL-2.0

//! Interrupt vectors and handlers that own their hold on the device.
//!
//! Those of the `kernel` crate borrow the bound device, or last until it is unbound. These can be
//! freed and made anew while it is bound. A leaked one leaks a [`Function`], so the binding never ends.
//!
//! C header: [`include/linux/interrupt.h`](srctree/include/linux/interrupt.h)

use crate::{
    pci::Function,
    rcu::Reading, //
};
use core::cell::UnsafeCell;
use kernel::{
    bindings,
    error::to_result,
    irq::IrqReturn,
    pci::IrqType,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Acquire,
            Release, //
        },
        Arc, //
    }, //
};

/// The interrupt vectors of a PCI function.
///
/// # Invariants
///
/// The function of `right` has `count` vectors, which only dropping this frees.
pub struct Vectors {
    count: usize,
    kind: IrqType,
    right: SoleRight,
}

/// The right to have a function's vectors.
struct SoleRight(Function);

impl SoleRight {
    fn take(function: &Function) -> Result<Self> {
        let taken = function.has_vectors().xchg(true, Acquire);
        (!taken).then(|| Self(function.clone())).ok_or(EBUSY)
    }
}

impl Drop for SoleRight {
    fn drop(&mut self) {
        self.0.has_vectors().store(false, Release);
    }
}

impl Vectors {
    /// Allocates from `min` to `max` vectors of one kind. `EBUSY` if the function has some.
    pub fn new(function: &Function, kind: IrqType, min: u32, max: u32) -> Result<Arc<Self>> {
        let right = SoleRight::take(function)?;
        let flags = match kind {
            IrqType::Intx => bindings::PCI_IRQ_INTX,
            IrqType::Msi => bindings::PCI_IRQ_MSI,
            IrqType::MsiX => bindings::PCI_IRQ_MSIX,
        };
        // SAFETY: The device is valid and bound, and by `right` it has no vectors.
        let count = unsafe { bindings::pci_alloc_irq_vectors(function.as_raw(), min, max, flags) };
        let count = usize::try_from(count).map_err(|_| Error::from_errno(count))?;
        // INVARIANT: They have just been allocated.
        Ok(Arc::new(Self { count, kind, right }, GFP_KERNEL)?)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The number by which Linux knows vector `index`.
    pub fn irq(&self, index: usize) -> Result<u32> {
        // SAFETY: The device is valid. C checks the index.
        let irq = unsafe { bindings::pci_irq_vector(self.right.0.as_raw(), index.try_into()?) };
        u32::try_from(irq).map_err(|_| Error::from_errno(irq))
    }

    /// Whether this is the legacy line, which other devices may share.
    pub fn is_intx(&self) -> bool {
        matches!(self.kind, IrqType::Intx)
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        // SAFETY: By the invariant. No handler is attached, since each `Registration` holds `self`.
        unsafe { bindings::pci_free_irq_vectors(self.right.0.as_raw()) }
    }
}

/// What an interrupt does. It never runs twice at once, and so needs no lock for its own state.
pub trait Handler: Send + 'static {
    /// Handles an interrupt, in a context that may not sleep.
    fn handle(&mut self, reading: Reading<'_>) -> IrqReturn;
}

/// A handler attached to a vector. Dropping it waits for a running call.
///
/// # Invariants
///
/// `irq` is requested with the address of the `T` as its cookie, and only the IRQ core uses that.
pub struct Registration<T: Handler> {
    irq: u32,
    handler: Arc<UnsafeCell<T>>,
    _name: CString,
    _vectors: Arc<Vectors>,
}

// SAFETY: Any thread may free an IRQ, and drop the `T`, which is `Send`.
unsafe impl<T: Handler> Send for Registration<T> {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    /// Attaches `handler` to vector `index`, under the `name` that `/proc/interrupts` shows.
    pub fn new(vectors: Arc<Vectors>, index: usize, name: CString, handler: T) -> Result<Self> {
        let irq = vectors.irq(index)?;
        let flags = match vectors.is_intx() {
            true => bindings::IRQF_SHARED as c_ulong,
            false => 0,
        };
        // Unlike a box, an `Arc` can be moved while its contents are in use.
        let handler = Arc::new(UnsafeCell::new(handler), GFP_KERNEL)?;
        let (text, cookie) = (name.as_char_ptr(), handler.get().cast());
        // SAFETY: The vector, the name and the handler stay where they are until `free_irq()`, or
        // for ever if the result is leaked. `T` borrows nothing.
        to_result(unsafe {
            module_bindings::request_irq_typed(irq, Some(Self::call), flags, text, cookie)
        })?;
        // INVARIANT: It has just been requested so.
        Ok(Self {
            irq,
            handler,
            _name: name,
            _vectors: vectors,
        })
    }

    /// # Safety
    ///
    /// The IRQ core calls it, with the cookie of a `Registration<T>`.
    unsafe extern "C" fn call(_irq: c_int, cookie: *mut c_void) -> module_bindings::irqreturn {
        // SAFETY: A handler runs with interrupts off, or in a forced thread with bottom halves off.
        // Either is a read-side critical section.
        let reading = unsafe { Reading::new() };
        // SAFETY: The IRQ core marks a line as in progress, and runs its actions one at a time.
        // Only per-CPU lines are exempt, and a PCI vector is none.
        let result = unsafe { &mut *cookie.cast::<T>() }.handle(reading);
        module_bindings::irqreturn(result as u32)
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It returns once the handler has.
        unsafe { bindings::free_irq(self.irq, self.handler.get().cast()) };
    }
}
