// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions that libibverbs calls.
//!
//! # Safety
//!
//! Each relies on its caller to keep the *verbs contract*, which the manual pages give: pointers are
//! valid, objects are alive and of one open context, and nothing uses an object while it is being
//! destroyed. `F` is the format of that context's chip.

#![allow(clippy::missing_safety_doc)]

mod ah;
mod context;
mod cq;
mod cq_ex;
mod device;
mod flow;
mod mlx4dv;
mod mr;
mod pd;
mod post;
mod qp;
mod registration;
mod rss;
mod srq;
mod wr;
