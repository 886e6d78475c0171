# With nothing to offer, bash completes a file's name.
_reprise() {
  local word words=()
  # bash makes a word of the sign in --flag=value.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do [[ $word == = ]] || words+=("$word"); done
  COMPREPLY=($(reprise __complete "${words[@]}" "${COMP_WORDS[COMP_CWORD]#=}" | cut -f 1))
}
complete -o default -F _reprise reprise
