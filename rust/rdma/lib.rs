// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for writing an RDMA provider, the driver of an InfiniBand or RoCE adapter.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! A driver implements [`Provider`] for its per-device data and hands that to a [`Registration`].
//! `ib_core` then calls the trait's methods, the verbs, until the registration is dropped.
//!
//! # Objects
//!
//! Each kind of verbs object has an associated type, such as [`Provider::Qp`]. The creating verb
//! returns an initializer, and the value is built in place right behind the C structure, so that
//! a verb reaches it by adding a constant to the pointer that it was called with. Verbs may run
//! concurrently, and get shared references. Where a request has the bound `T: ObjectTypes`, `T` is
//! the provider. [Flows](flow) and [receive work queues](rss), which few providers have and no
//! other verb takes, are boxed trait objects instead.
//!
//! Destroying an object drops the value. Only [`Provider::pre_dereg_mr`] can refuse. `ib_core`
//! destroys an object before the objects it was created from, and all of them before the provider
//! itself is dropped. References to related objects last only for the creating verb: keep an
//! [`Arc`] to what is needed longer.
//!
//! # Handles
//!
//! An interrupt handler knows an object by its number, and may find it in the driver's tables
//! while it is being created or destroyed. So a [`CqHandle`], [`QpHandle`], [`SrqHandle`],
//! [`WqHandle`] or [`DeviceHandle`] may be kept for any time and used from any context:
//!
//! | Handle | Delivers events from | Until |
//! |---|---|---|
//! | CQ | the creation of the first queue that uses it | destruction begins |
//! | QP, receive work queue | its first modification | destruction begins |
//! | SRQ | the end of its creation | destruction begins |
//! | Device | just before `ib_core` adds its clients | unregistration begins |
//!
//! Outside that span the consumer is not ready for an event, and it is discarded. Destruction
//! waits for handlers that are running, and then drops the driver's value.
//!
//! A consumer's handler may call any verb that does not sleep, and may take locks that the consumer
//! holds around a verb. So raise the events of queues from an interrupt handler or a work item,
//! not from within a verb, and without holding a lock that a verb takes.
//!
//! # Contexts
//!
//! The verbs that post, poll, arm, map a fast-registration region, or create, query or destroy an
//! address handle may be called from any context, and must not sleep. All others may.
//!
//! # What a provider is trusted with
//!
//! It cannot make this crate or `ib_core` follow a pointer of its choosing: it never sees the ID of
//! a [work request](wq), reports each at most once and only for the QP and CQ that it belongs to,
//! and cannot read it after posting. A [`Umem`] or an object that is kept holds unregistration up.
//!
//! What remains is the device, which no type can check. As with any driver that programs DMA, the
//! provider must stop it from using a [`Umem`] or a request's buffers before giving them up, and
//! say truly what it has done: which requests have ended, and how many bytes came.
//!
//! # Examples
//!
//! ```ignore
#![cfg_attr(doc, doc = include_str!("../../samples/provider.rs"))]
//! ```
//!
//! [`Arc`]: kernel::sync::Arc
//! [`CqHandle`]: cq::CqHandle
//! [`DeviceHandle`]: device::DeviceHandle
//! [`QpHandle`]: qp::QpHandle
//! [`SrqHandle`]: srq::SrqHandle
//! [`Umem`]: umem::Umem
//! [`WqHandle`]: rss::WqHandle

// Imports run one way, through these layers from the top down:
//
// 1. `registration` allocates and registers a device.
// 2. `ops` has the C callbacks, which call the provider.
// 3. `provider` is the trait of verbs.
// 4. The public modules have the requests, attributes and handles that the verbs take.
// 5. `layout`, `gate`, `census` and `macros` are what those are built from.

use module_bindings as bindings;

#[macro_use]
mod macros;

pub mod ah;
mod census;
pub mod cq;
pub mod device;
pub mod flow;
mod gate;
mod layout;
pub mod mad;
pub mod mr;
mod ops;
pub mod port;
mod provider;
pub mod qp;
mod registration;
pub mod roce;
pub mod rss;
pub mod srq;
pub mod umem;
pub mod user;
pub mod wc;
pub mod wq;
pub mod wr;

pub use provider::Provider;
pub use registration::Registration;
