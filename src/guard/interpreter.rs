//! The other program that the kernel loads to run one: a script's `#!`, or an ELF file's loader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::base::path::PATH_MAX;

/// The kernel reads this much of a `#!` line.
const SCRIPT_HEAD: usize = 256;
/// The size of an ELF64 program header. The kernel accepts no other.
const SEGMENT: usize = 56;

#[cfg(target_arch = "x86_64")]
const NATIVE_MACHINE: u16 = libc::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const NATIVE_MACHINE: u16 = libc::EM_AARCH64;

pub fn of(program: &File) -> io::Result<Option<Vec<u8>>> {
    let head = read(program, 0, SCRIPT_HEAD)?;
    if let Some(line) = head.strip_prefix(b"#!") {
        let line = line
            .split(|byte| b"\n\0".contains(byte))
            .next()
            .unwrap_or_default();
        let mut words = line.split(|byte| b" \t".contains(byte));
        return Ok(words.find(|word| !word.is_empty()).map(Vec::from));
    }
    // An emulator finds the loader of another machine's program by itself.
    if !head.starts_with(b"\x7fELF") || number::<2>(&head, 18) != u64::from(NATIVE_MACHINE) {
        return Ok(None);
    }
    let table = read(
        program,
        number::<8>(&head, 32),
        number::<2>(&head, 56) as usize * SEGMENT,
    )?;
    let mut segments = table.as_chunks::<SEGMENT>().0.iter();
    let Some(loader) =
        segments.find(|segment| number::<4>(*segment, 0) == u64::from(libc::PT_INTERP))
    else {
        return Ok(None);
    };
    let length = PATH_MAX.min(number::<8>(loader, 32) as usize);
    let path = read(program, number::<8>(loader, 8), length)?;
    Ok(path.split(|&byte| byte == 0).next().map(Vec::from))
}

fn read(file: &File, offset: u64, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; most];
    let length = file.read_at(&mut bytes, offset)?;
    bytes.truncate(length);
    Ok(bytes)
}

/// The little-endian number of `N` bytes at `offset`, or 0 if the file is cut short.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> u64 {
    let mut number = [0; 8];
    number[..N].copy_from_slice(bytes.get(offset..offset + N).unwrap_or(&[0; N]));
    u64::from_le_bytes(number)
}
