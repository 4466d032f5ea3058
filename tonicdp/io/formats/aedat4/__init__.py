"""AEDAT 4, which iniVation's DV software writes."""
