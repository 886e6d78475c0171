#compdef reprise
local -a offers=(${(f)"$(reprise __complete "${(@)words[2,CURRENT]}" | tr '\t' :)"})
if (( $#offers )); then _describe reprise offers; else _files; fi
