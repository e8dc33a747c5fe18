// SPDX-License-Identifier: GPL-2.0

//! Interrupt vectors and handlers that own their hold on the device.
//!
//! [`irq::Registration::new`] is unsafe because a leaked registration would outlive the binding
//! that it borrows. Here a leaked one leaks a [`Function`] too, so the binding never ends.

use crate::pci::Function;
use core::ptr;
use kernel::{
    irq,
    pci::{
        IrqType,
        IrqTypes,
        IrqVectorRegistration, //
    },
    prelude::*,
    str::CString,
    sync::Arc, //
};

/// The interrupt vectors of a PCI function.
pub struct Vectors {
    // Borrows from `_function`, and so comes before it.
    registration: IrqVectorRegistration<'static>,
    _function: Function,
}

impl Vectors {
    /// Allocates from `min` to `max` vectors of one kind.
    pub fn new(function: &Function, kind: IrqType, min: u32, max: u32) -> Result<Arc<Self>> {
        // SAFETY: The device stays valid and bound while a clone of `function` exists. One is
        // stored beside the only holder of this reference, and outlives it.
        let device = unsafe { &*ptr::from_ref(&**function) };
        let vectors = Self {
            registration: device.alloc_irq_vectors(min, max, IrqTypes::default().with(kind))?,
            _function: function.clone(),
        };
        Ok(Arc::new(vectors, GFP_KERNEL)?)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.registration.len()
    }

    /// Whether this is the legacy line, which other devices may share.
    pub fn is_intx(&self) -> bool {
        matches!(self.registration.irq_type(), IrqType::Intx)
    }
}

/// A handler attached to a vector. Dropping it waits for a running call.
pub struct Registration<T: irq::Handler + 'static> {
    // Borrows from the other fields, and so comes before them.
    _registration: Pin<KBox<irq::Registration<'static, T>>>,
    _name: CString,
    _vectors: Arc<Vectors>,
}

impl<T: irq::Handler + 'static> Registration<T> {
    /// Attaches `handler` to vector `index`, under the `name` that `/proc/interrupts` shows.
    pub fn new(vectors: Arc<Vectors>, index: usize, name: CString, handler: T) -> Result<Self> {
        // SAFETY: Both point into allocations that never move, and that are stored beside the only
        // holder of these references, and outlive it.
        let (static_vectors, static_name) =
            unsafe { (&*ptr::from_ref(&*vectors), &*ptr::from_ref::<CStr>(&name)) };
        let request = static_vectors.registration.index(index)?.into();
        let flags = if vectors.is_intx() {
            irq::Flags::SHARED
        } else {
            irq::Flags::TRIGGER_NONE
        };

        // SAFETY: The registration can only be leaked along with `_name` and `_vectors`, and then
        // all that it borrows lives for ever. `T` borrows nothing.
        let registration =
            unsafe { irq::Registration::new(request, flags, static_name, Ok(handler)) };
        Ok(Self {
            _registration: KBox::pin_init(registration, GFP_KERNEL)?,
            _name: name,
            _vectors: vectors,
        })
    }
}
