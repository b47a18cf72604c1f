<mujoco model="drone">
  <!-- A 500 g quadcopter whose rotors can lift 2.4 times its weight. -->
  <default>
    <motor ctrlrange="0 3"/>
  </default>
  <worldbody>
    <body name="frame" pos="0 0 0.02">
      <freejoint/>
      <inertial pos="0 0 0" mass="0.5" diaginertia="0.002 0.002 0.0036"/>
      <geom type="box" size="0.05 0.04 0.02"/>
      <site name="front_right" pos="0.08 -0.08 0"/>
      <site name="back_right" pos="-0.08 -0.08 0"/>
      <site name="back_left" pos="-0.08 0.08 0"/>
      <site name="front_left" pos="0.08 0.08 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor site="front_right" gear="0 0 1 0 0 -0.015"/>
    <motor site="back_right" gear="0 0 1 0 0 0.015"/>
    <motor site="back_left" gear="0 0 1 0 0 -0.015"/>
    <motor site="front_left" gear="0 0 1 0 0 0.015"/>
  </actuator>
</mujoco>
