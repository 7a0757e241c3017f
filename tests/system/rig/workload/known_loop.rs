//! A loop whose instruction count no compiler can change.

use std::arch::asm;

const INSTRUCTIONS_PER_TURN: u64 = 2;

#[allow(unsafe_code)]
pub(super) fn execute(instructions: u64) {
    let turns = (instructions / INSTRUCTIONS_PER_TURN).max(1);
    // SAFETY: the loop changes only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "dec {0}", "jnz 2b", inout(reg) turns => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "subs {0}, {0}, #1", "b.ne 2b", inout(reg) turns => _, options(nomem, nostack));
    }
}
