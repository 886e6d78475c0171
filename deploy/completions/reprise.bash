# With nothing to offer, bash completes a file's name.
_reprise() {
  COMPREPLY=($(reprise __complete "${COMP_WORDS[@]:1:COMP_CWORD}" | cut -f 1))
}
complete -o default -F _reprise reprise
