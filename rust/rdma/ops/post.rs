// SPDX-License-Identifier: GPL-2.0

//! The callbacks that post work requests.

use super::prelude::*;
use crate::wr::{
    RecvWrs,
    SendWrs, //
};
use core::hint;

/// Defines the callback `$verb`, which wraps a chain of `$wr` with `$chain` for the provider.
///
/// With `$filled`, a request counts as single only if its entry is not empty.
macro_rules! posting_verb {
    ($verb:ident, $object:ident, $wr:ident, $chain:path, $filled:literal) => {
        /// # Safety
        ///
        /// The [callback contract](super::object#callback-contract) holds.
        pub(super) unsafe extern "C" fn $verb<T: Provider>(
            object: *mut bindings::$object,
            first: *const bindings::$wr,
            bad_wr: *mut *const bindings::$wr,
        ) -> c_int {
            /// # Safety
            ///
            /// These are the verb's arguments. With `SINGLE`, they are one such request.
            #[inline(never)]
            unsafe fn post<T: Provider, const SINGLE: bool>(
                object: *mut bindings::$object,
                first: *const bindings::$wr,
                bad_wr: *mut *const bindings::$wr,
            ) -> c_int {
                // SAFETY: The object is initialised.
                let (provider, data) = unsafe { object::borrow::<T, _>(object) };
                if SINGLE {
                    // SAFETY: With `SINGLE`, the chain has a request.
                    unsafe { hint::assert_unchecked(!first.is_null()) };
                }
                // SAFETY: The chain is being posted, and `wrs` does not outlive the call.
                let mut wrs = unsafe { $chain(object, first, SINGLE) };
                let result = provider.$verb(data, &mut wrs);
                // SAFETY: `bad_wr` is the output.
                unsafe { wrs.cursor.finish(result, bad_wr) }
            }

            // SAFETY: `first` is null or valid, as is its list, and these are the verb's arguments.
            unsafe {
                if !first.is_null()
                    && (*first).next.is_null()
                    && (*first).num_sge == 1
                    && (!$filled || (*(*first).sg_list).length != 0)
                {
                    post::<T, true>(object, first, bad_wr)
                } else {
                    post::<T, false>(object, first, bad_wr)
                }
            }
        }
    };
}

posting_verb!(post_send, ib_qp, ib_send_wr, SendWrs::for_qp, false);
posting_verb!(post_recv, ib_qp, ib_recv_wr, RecvWrs::for_qp, true);
posting_verb!(post_srq_recv, ib_srq, ib_recv_wr, RecvWrs::for_srq, true);
