// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A libibverbs provider for ConnectX and InfiniHost, on mlxrs or on Linux's C drivers.
//!
//! It posts, polls and resizes with [`queue`] and [`ring`], as the kernel driver does. Only the
//! modules that face libibverbs or mapped memory have `unsafe`.

#![deny(unsafe_code)]

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the provider has memory barriers only for x86-64");

#[allow(unsafe_code)]
mod barrier;
#[allow(unsafe_code)]
mod buffer;
#[allow(unsafe_code)]
mod lock;
#[allow(unsafe_code)]
mod object;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod slots;
#[allow(unsafe_code)]
mod sys;
#[allow(unsafe_code)]
mod uar;
#[allow(unsafe_code)]
mod verbs;

mod abi;
mod av;
mod chip;
mod cq;
mod error;
mod members;
mod poll;
mod qp;
mod receive;
mod records;
mod send;
mod srq;
mod wc;
mod wq;
mod wq_numbers;
