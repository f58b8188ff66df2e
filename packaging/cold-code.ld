/* Gathers the code that a plain launch does not run, so that its pages are never mapped.
   This only affects speed and memory: a name that matches nothing does no harm. */
SECTIONS {
  .text.cold : {
    *(.text.*7permbox6advice* .text.*7permbox6report* .text.*7permbox3vet* .text.*7permbox3cli5allow*)
    *(.text.*6claude10transcript* .text.*6claude7results* .text.*6claude6editor* .text.*6claude5shell*)
    *(.text.*4jiff* .text.*9jiff_core* .text.*5diffy* .text.*8textwrap* .text.*12clap_builder6output* .text.*12clap_builder5error*)
    *(.text.*12backtrace_rs* .text.*5gimli* .text.*9addr2line* .text.*14rustc_demangle* .text.*11miniz_oxide*)
    *(.text.*7permbox4gate* .text.*5guard3net* .text.*10simple_dns* .text.*8httparse* .text.*3mio*)
  }
} INSERT AFTER .text;
