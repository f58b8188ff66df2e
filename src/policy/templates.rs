//! Names such as `.env.example`, which a wildcard rule matches but which hold no secret.

pub const TEMPLATE_WORDS: [&str; 6] = ["example", "sample", "template", "tmpl", "dist", "defaults"];

/// `.env.example`, `.env.sample.local`, `secrets.template.yaml`
pub fn is_template(name: &[u8]) -> bool {
    let is_word = |part: &[u8]| {
        (TEMPLATE_WORDS.iter()).any(|word| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    name.split(|byte| b".-_".contains(byte)).any(is_word)
}
