// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests over plain memory that records each access. The emulator's tests drive an adapter too.

mod barriers;
mod cq;
mod ethernet;
mod inline;
mod layout;
mod mock;
mod wqe;
